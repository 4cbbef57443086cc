"""Marks and feedback for students' answers."""
