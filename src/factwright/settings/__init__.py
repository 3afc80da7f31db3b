"""Every setting, declared once for `params.yaml`, the command line, Python and the reference page."""
