"""Compatibility with FabSim3, FabNESO, EasyVVUQ and ParticleDA."""
