# This plugin's entry in FabSim3's fabsim/deploy/plugins.yml. `register_plugin` adds it for you.
# For FabSim3's install_plugin, set `repository` to the path or address of this repository.
FabNESOPlus:
  repository: ~/fabneso_plus
