"""Schedulers, pools, SSH and remote installation. The shell scripts are in templates/."""
