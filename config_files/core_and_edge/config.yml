# A plasma's core and its edge, two components that MUSCLE3 couples into one run.
# It needs `pip install muscle3` in the Python that python3 starts.
solver:
  executable: python3
  arguments: [couple.py, model.ymmsl]
parameters:
  heating: 1:3
  conductivity: 1:4
outputs:
  core_temperature: {file: temperatures.csv, column: core, coordinate: time}
  edge_temperature: {file: temperatures.csv, column: edge, index: -1}
