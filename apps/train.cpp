#include "cli/programs.hpp"

int main(int argc, char** argv) { return weft::train_main(argc, argv); }
