"""Data assimilation: particle, Kalman and variational filters over one state-space model."""
