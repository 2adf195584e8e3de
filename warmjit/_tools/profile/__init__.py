"""Where compile time goes: the events of a run, summed up and shown in several forms."""
