"""What is trained: data, models, schedules, the catalog and users' tasks."""
