"""Reading data tables, data frames and student rosters."""
