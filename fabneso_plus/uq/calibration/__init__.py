"""Bayesian calibration methods, which share one problem, likelihood and posterior type."""
