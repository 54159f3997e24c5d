"""Takes a task from the rows at fault to their repair: guards first, then batches."""
