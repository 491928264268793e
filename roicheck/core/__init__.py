"""The vocabulary of everything else. It knows no operator."""
