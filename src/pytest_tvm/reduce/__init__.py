"""Making a failing model small."""
