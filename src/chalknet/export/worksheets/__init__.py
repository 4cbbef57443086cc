"""Export of worksheets, answer keys and Moodle quizzes."""
