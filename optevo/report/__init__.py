"""What people look at: terminal views, plots and the HTML report."""
