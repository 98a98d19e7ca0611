"""Elementary and special functions of float32 and float64, for any number of lanes.

Each is right with or without fused multiply-add, and a lane's result never depends on its neighbours.
"""
