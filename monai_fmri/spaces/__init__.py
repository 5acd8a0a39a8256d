"""Where a cohort's values lie, and how they are packed, smoothed, stored and written."""
