"""Many trials. The public interface is the command line and the files; these modules are internal."""
