"""From the user's statements to a solution: factors, the rules that integrate them out, and the choice of engines."""
