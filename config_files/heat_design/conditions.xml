<?xml version="1.0" encoding="utf-8"?>
<NEKTAR>
  <CONDITIONS>
    <PARAMETERS>
      <!-- The angle of the magnetic field to the bottom wall, in radians. -->
      <P> theta = 0.8 </P>
      <!-- The conductivities along and across the field. -->
      <P> k_par = 1.0 </P>
      <P> k_perp = 0.01 </P>
      <!-- The source, a Gaussian spot. -->
      <P> power = 1.0 </P>
      <P> width = 0.08 </P>
      <P> x_source = 0.75 </P>
      <P> y_source = 0.4 </P>
      <!-- Polynomials along each side of the square. -->
      <P> n_mode = 36 </P>
    </PARAMETERS>
  </CONDITIONS>
</NEKTAR>
