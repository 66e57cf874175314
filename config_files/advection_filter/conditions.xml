<?xml version="1.0" encoding="utf-8"?>
<!-- One observation interval of u_t + speed u_x = epsilon (u_xx + u_yy), on the periodic unit square -->
<NEKTAR>
  <EXPANSIONS>
    <E COMPOSITE="C[0]" NUMMODES="7" TYPE="MODIFIED" FIELDS="u" />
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
      <P> TimeStep = 0.005 </P>
      <P> NumSteps = 20 </P>
      <P> IO_InfoSteps = 0 </P>
      <P> speed = 0.5 </P>
      <P> epsilon = 0.02 </P>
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
      <F VAR="u" FILE="state.rst" />
    </FUNCTION>
  </CONDITIONS>
</NEKTAR>
