"""Export of a network as an .xlsx workbook with formulas."""
