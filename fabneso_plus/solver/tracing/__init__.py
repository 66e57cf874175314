"""Record what runs read, so that a stored run is reused only while all of that is unchanged."""
