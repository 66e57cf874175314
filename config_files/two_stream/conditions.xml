<?xml version="1.0" encoding="utf-8"?>
<NEKTAR>
  <EXPANSIONS>
    <E COMPOSITE="C[0]" NUMMODES="2" TYPE="MODIFIED" FIELDS="u,rho" />
  </EXPANSIONS>
  <CONDITIONS>
    <SOLVERINFO>
      <I PROPERTY="EQTYPE" VALUE="PoissonPIC" />
      <I PROPERTY="Projection" VALUE="Continuous" />
    </SOLVERINFO>
    <GLOBALSYSSOLNINFO>
      <V VAR="u">
        <I PROPERTY="GlobalSysSoln" VALUE="IterativeStaticCond" />
        <I PROPERTY="IterativeSolverTolerance" VALUE="1e-8" />
      </V>
    </GLOBALSYSSOLNINFO>
    <PARAMETERS>
      <!-- Two cold beams. These densities, 32 pi^2 / 3, give the fastest growth. -->
      <P> particle_distribution_position = 2 </P>
      <P> particle_initial_velocity = 1 </P>
      <P> particle_charge_density = 105.27578027828649 </P>
      <P> particle_number_density = 105.27578027828649 </P>
      <!-- Without a seed NESO reads the clock, and the wave ends up somewhere else each time. -->
      <P> particle_position_seed = 284289374 </P>
      <P> num_particles_total = 400000 </P>
      <P> num_particles_per_cell = -1 </P>
      <P> particle_time_step = 0.001 </P>
      <P> particle_num_time_steps = 1800 </P>
      <!-- Steps between outputs, where 0 is never -->
      <P> particle_num_print_steps = 40 </P>
      <P> particle_num_write_field_energy_steps = 20 </P>
      <P> particle_num_write_field_steps = 0 </P>
      <P> particle_num_write_particle_steps = 0 </P>
      <P> line_field_deriv_evaluations_step = 20 </P>
      <!-- The points at which the field is written -->
      <P> line_field_deriv_evaluations_numx = 100 </P>
      <P> line_field_deriv_evaluations_numy = 1 </P>
      <!-- Poisson's equation, as a Helmholtz problem -->
      <P> Lambda = 0 </P>
      <P> epsilon = -1 </P>
    </PARAMETERS>
    <VARIABLES>
      <V ID="0"> u </V>
      <V ID="1"> rho </V>
    </VARIABLES>
    <BOUNDARYREGIONS>
      <B ID="1"> C[1] </B>
      <B ID="2"> C[2] </B>
      <B ID="3"> C[3] </B>
      <B ID="4"> C[4] </B>
    </BOUNDARYREGIONS>
    <BOUNDARYCONDITIONS>
      <REGION REF="1">
        <P VAR="u" VALUE="[3]" />
        <P VAR="rho" VALUE="[3]" />
      </REGION>
      <REGION REF="2">
        <P VAR="u" VALUE="[4]" />
        <P VAR="rho" VALUE="[4]" />
      </REGION>
      <REGION REF="3">
        <P VAR="u" VALUE="[1]" />
        <P VAR="rho" VALUE="[1]" />
      </REGION>
      <REGION REF="4">
        <P VAR="u" VALUE="[2]" />
        <P VAR="rho" VALUE="[2]" />
      </REGION>
    </BOUNDARYCONDITIONS>
  </CONDITIONS>
</NEKTAR>
