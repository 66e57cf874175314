<?xml version="1.0" encoding="utf-8"?>
<NEKTAR>
  <CONDITIONS>
    <PARAMETERS>
      <P> particle_initial_velocity = 1.0 </P>
      <P> particle_charge_density = 32*PI*PI/3 </P>
      <P> particle_number_density = 32*PI*PI/3 </P>
      <!-- Fewer particles and longer steps than NESO's example, to the same time of 1.8. -->
      <P> num_particles_total = 32768 </P>
      <P> particle_time_step = 0.004 </P>
      <P> particle_num_time_steps = 450 </P>
      <!-- With this seed the wave saturates only at the end, as it does with many more particles.
           After saturation the field of so few particles is a rough function of the parameters. -->
      <P> particle_position_seed = 2 </P>
      <P> particle_num_write_field_energy_steps = 5 </P>
      <P> line_field_deriv_evaluations_step = 89 </P>
      <P> line_field_deriv_evaluations_numx = 100 </P>
      <P> line_field_deriv_evaluations_numy = 1 </P>
    </PARAMETERS>
  </CONDITIONS>
</NEKTAR>
