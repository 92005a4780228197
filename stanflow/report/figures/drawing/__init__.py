"""What all figures are drawn with: the style, marks, ticks and SVG."""
