"""What every other package needs: errors, settings, counters, events, and safety across threads."""
