<?xml version="1.0" encoding="utf-8"?>
<!-- A wave carried along x and damped, on the periodic unit square:
       u_t + speed u_x = epsilon (u_xx + u_yy)
       u = amplitude exp(-epsilon k^2 t) sin(k (x - speed t)),  k = 4 pi
     The one parameter `modes` sets the polynomial order and the time step. -->
<NEKTAR>
  <EXPANSIONS>
    <E COMPOSITE="C[0]" NUMMODES="modes" TYPE="MODIFIED" FIELDS="u" />
  </EXPANSIONS>
  <CONDITIONS>
    <SOLVERINFO>
      <I PROPERTY="EQTYPE" VALUE="UnsteadyAdvectionDiffusion" />
      <I PROPERTY="Projection" VALUE="Continuous" />
      <I PROPERTY="AdvectionAdvancement" VALUE="Explicit" />
      <I PROPERTY="DiffusionAdvancement" VALUE="Implicit" />
    </SOLVERINFO>
    <TIMEINTEGRATIONSCHEME>
      <METHOD> IMEX </METHOD>
      <VARIANT> dirk </VARIANT>
      <ORDER> 3 </ORDER>
      <FREEPARAMETERS> 3 4 </FREEPARAMETERS>
    </TIMEINTEGRATIONSCHEME>
    <PARAMETERS>
      <P> modes = 14 </P>
      <!-- Steps between two readings. Explicit advection needs a step that falls as 1/modes^2. -->
      <P> stride = floor(modes*modes/4) </P>
      <P> TimeStep = 0.05/stride </P>
      <P> NumSteps = 10*stride </P>
      <P> IO_InfoSteps = 0 </P>
      <P> amplitude = 1.0 </P>
      <P> speed = 0.5 </P>
      <P> epsilon = 0.02 </P>
      <P> k = 4*PI </P>
    </PARAMETERS>
    <VARIABLES>
      <V ID="0"> u </V>
    </VARIABLES>
    <BOUNDARYREGIONS>
      <B ID="0"> C[1] </B>
      <B ID="1"> C[2] </B>
      <B ID="2"> C[3] </B>
      <B ID="3"> C[4] </B>
    </BOUNDARYREGIONS>
    <BOUNDARYCONDITIONS>
      <REGION REF="0"> <P VAR="u" VALUE="[2]" /> </REGION>
      <REGION REF="1"> <P VAR="u" VALUE="[3]" /> </REGION>
      <REGION REF="2"> <P VAR="u" VALUE="[0]" /> </REGION>
      <REGION REF="3"> <P VAR="u" VALUE="[1]" /> </REGION>
    </BOUNDARYCONDITIONS>
    <FUNCTION NAME="AdvectionVelocity">
      <E VAR="Vx" VALUE="speed" />
      <E VAR="Vy" VALUE="0" />
    </FUNCTION>
    <FUNCTION NAME="InitialConditions">
      <E VAR="u" VALUE="amplitude*sin(k*x)" />
    </FUNCTION>
    <FUNCTION NAME="ExactSolution">
      <E VAR="u" VALUE="amplitude*exp(-epsilon*k*k*t)*sin(k*(x-speed*t))" />
    </FUNCTION>
  </CONDITIONS>
  <FILTERS>
    <FILTER TYPE="HistoryPoints">
      <PARAM NAME="OutputFile">probes</PARAM>
      <PARAM NAME="OutputFrequency">stride</PARAM>
      <PARAM NAME="Points">
        0.1 0.5 0
        0.23 0.5 0
        0.67 0.5 0
      </PARAM>
    </FILTER>
  </FILTERS>
</NEKTAR>
