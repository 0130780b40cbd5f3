"""The plugin that `xbench adapter new` writes."""
