"""What the user wrote and passed: functions, constants and the values they read. No compiler."""
