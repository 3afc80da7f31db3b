"""From a patch to a folder that other tools load."""
