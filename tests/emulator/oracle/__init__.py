"""Cases for each form of PTX's instructions, and a GPU's answers to them."""
