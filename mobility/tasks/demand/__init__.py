"""How many trips will leave and reach each region in the coming hours or days."""
