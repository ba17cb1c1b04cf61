"""The drawing pieces that figures share. They take arrays and tables, and know nothing about results.

A result imports its figure's module inside ``plot()``, so matplotlib is loaded only when something is drawn.
"""
