"""CL-CNN (Jang and Hou, Sensors 2020)."""
