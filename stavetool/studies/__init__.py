"""What reruns the combiners: whole analyses, leave-one-out, scans and toy studies."""
