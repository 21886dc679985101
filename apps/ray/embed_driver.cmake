# Turns driver.zip into driver_zip.cpp, in the working folder.
file(READ driver.zip hex HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
file(WRITE driver_zip.cpp "#include \"apps/ray/driver_zip.h\"
std::string_view xlaunch::ray_driver_zip() {
  using namespace std::string_view_literals;
  return \"${escaped}\"sv;
}
")
