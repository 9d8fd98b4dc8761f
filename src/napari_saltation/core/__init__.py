"""What both jobs are built on: settings, errors, threads, the recording, the bed and the table of tracks."""
