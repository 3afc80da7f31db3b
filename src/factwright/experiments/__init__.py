"""The papers' tables and figures: their files, their spectra and their plots."""
