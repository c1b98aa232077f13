"""flow: vectors for origins, times and destinations, with smooth curves of distance and direction."""
