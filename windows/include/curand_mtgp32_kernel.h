// Clang's wrapper includes this header of cuRAND, which nothing here needs.
