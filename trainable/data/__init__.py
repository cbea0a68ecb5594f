"""From a folder of pictures to checked examples, and the order in which they are drawn."""
