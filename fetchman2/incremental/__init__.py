"""`--incremental`: only new and changed pages yield items, and gone pages are reported."""
