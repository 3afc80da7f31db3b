"""The round loop: targets → keys → solve → guard → commit."""
