"""The MuJoCo robot and its cameras."""
