"""File readers and writers, stored results, and exchange with TreeData."""
