/* The whole of a library that matters only for its name. */
const char stand_in = 0;
