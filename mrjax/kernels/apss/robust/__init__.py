"""MR-APSS with heavy tails and a second pathway. ``docs/apss.md`` states the model."""
