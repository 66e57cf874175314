# The anisotropic heat case as a design problem: the field angle is chosen, and the rest is uncertain.
#   fabsim localhost 'failure_probability:heat_design,theta=0.9,event=peak>1.3'
#   fabsim localhost 'optimise:heat_design,minimise=peak,over=theta,statistic=q95'
solver:
  executable: proxy:anisotropic_heat
  arguments: [conditions.xml]
parameters:
  theta: -0.6:1
  k_perp: lognormal:-3:0.25
  power: normal:1:0.08
outputs:
  peak: {file: temperature.h5, dataset: peak}  # the wall's highest temperature
  heat: {file: temperature.h5, dataset: heat}  # temperature integrated over the square
