"""Tasks, and the training of a program on one: data, models, schedules and the loop."""
