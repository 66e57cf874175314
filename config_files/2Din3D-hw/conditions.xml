<?xml version="1.0" encoding="utf-8"?>
<NEKTAR>
  <COLLECTIONS DEFAULT="MatrixFree" />
  <EXPANSIONS>
    <E COMPOSITE="C[0]" NUMMODES="6" TYPE="MODIFIED" FIELDS="ne,w,phi,ne_src" />
  </EXPANSIONS>
  <CONDITIONS>
    <SOLVERINFO>
      <I PROPERTY="EQTYPE" VALUE="2DHW" />
      <I PROPERTY="Projection" VALUE="DisContinuous" />
      <I PROPERTY="AdvectionType" VALUE="WeakDG" />
      <I PROPERTY="UpwindType" VALUE="Upwind" />
    </SOLVERINFO>
    <TIMEINTEGRATIONSCHEME>
      <METHOD> RungeKutta </METHOD>
      <ORDER> 4 </ORDER>
    </TIMEINTEGRATIONSCHEME>
    <GLOBALSYSSOLNINFO>
      <V VAR="ne,w,phi,ne_src">
        <I PROPERTY="GlobalSysSoln" VALUE="IterativeStaticCond" />
        <I PROPERTY="IterativeSolverTolerance" VALUE="1e-6" />
      </V>
    </GLOBALSYSSOLNINFO>
    <PARAMETERS>
      <!-- The plasma: adiabaticity, density gradient and magnetic field -->
      <P> HW_alpha = 0.1 </P>
      <P> HW_kappa = 3.5 </P>
      <P> Bxy = 1 </P>
      <P> d22 = 0 </P>
      <!-- Time -->
      <P> TimeStep = 0.000625 </P>
      <P> NumSteps = 64000 </P>
      <P> TFinal = NumSteps*TimeStep </P>
      <!-- NESO reads this particle setting from CONDITIONS, not from PARTICLES. -->
      <P> num_particle_steps_per_fluid_step = 1 </P>
      <!-- Steps between outputs -->
      <P> growth_rates_recording_step = 1 </P>
      <P> IO_InfoSteps = NumSteps/1600 </P>
      <P> IO_CheckSteps = NumSteps/160 </P>
    </PARAMETERS>
    <VARIABLES>
      <V ID="0"> ne </V>
      <V ID="1"> w </V>
      <V ID="2"> phi </V>
      <V ID="3"> ne_src </V>
    </VARIABLES>
    <BOUNDARYREGIONS>
      <B ID="1"> C[1] </B>
      <B ID="2"> C[2] </B>
      <B ID="3"> C[3] </B>
      <B ID="4"> C[4] </B>
      <B ID="5"> C[5] </B>
      <B ID="6"> C[6] </B>
    </BOUNDARYREGIONS>
    <BOUNDARYCONDITIONS>
      <REGION REF="1">
        <P VAR="ne" VALUE="[2]" />
        <P VAR="w" VALUE="[2]" />
        <P VAR="phi" VALUE="[2]" />
        <P VAR="ne_src" VALUE="[2]" />
      </REGION>
      <REGION REF="2">
        <P VAR="ne" VALUE="[1]" />
        <P VAR="w" VALUE="[1]" />
        <P VAR="phi" VALUE="[1]" />
        <P VAR="ne_src" VALUE="[1]" />
      </REGION>
      <REGION REF="3">
        <P VAR="ne" VALUE="[4]" />
        <P VAR="w" VALUE="[4]" />
        <P VAR="phi" VALUE="[4]" />
        <P VAR="ne_src" VALUE="[4]" />
      </REGION>
      <REGION REF="4">
        <P VAR="ne" VALUE="[3]" />
        <P VAR="w" VALUE="[3]" />
        <P VAR="phi" VALUE="[3]" />
        <P VAR="ne_src" VALUE="[3]" />
      </REGION>
      <REGION REF="5">
        <P VAR="ne" VALUE="[6]" />
        <P VAR="w" VALUE="[6]" />
        <P VAR="phi" VALUE="[6]" />
        <P VAR="ne_src" VALUE="[6]" />
      </REGION>
      <REGION REF="6">
        <P VAR="ne" VALUE="[5]" />
        <P VAR="w" VALUE="[5]" />
        <P VAR="phi" VALUE="[5]" />
        <P VAR="ne_src" VALUE="[5]" />
      </REGION>
    </BOUNDARYCONDITIONS>
    <FUNCTION NAME="InitialConditions">
      <E VAR="ne" VALUE="0" />
      <E VAR="w" VALUE="0" />
      <E VAR="phi" VALUE="0" />
      <E VAR="ne_src" VALUE="0" />
    </FUNCTION>
  </CONDITIONS>
  <PARTICLES>
    <INFO>
      <I PROPERTY="PARTTYPE" VALUE="DriftReducedParticleSystem" />
    </INFO>
    <PARAMETERS>
      <!-- The neutral particles whose ionisation drives the plasma -->
      <P> Te_eV = 10 </P>
      <P> n_bg_SI = 1e18 </P>
      <P> particle_number_density = 1e16 </P>
      <P> particle_thermal_velocity = 1 </P>
      <P> particle_drift_velocity = 2 </P>
      <P> particle_source_width = 0.2 </P>
      <P> particle_position_seed = 1 </P>
      <P> num_particles_total = 100000 </P>
      <P> num_particles_per_cell = -1 </P>
      <!-- Units -->
      <P> t_to_SI = 2e-4 </P>
      <P> n_to_SI = 1e17 </P>
      <!-- Steps between outputs -->
      <P> particle_output_freq = IO_CheckSteps </P>
    </PARAMETERS>
  </PARTICLES>
</NEKTAR>
