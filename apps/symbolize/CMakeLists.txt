# A program of its own, so that neither xlaunch nor the runtime links cpptrace.
find_package(cpptrace 1.0 REQUIRED)
xlaunch_layer(xlaunch-symbolize EXECUTABLE USES xlaunch_base)
target_link_libraries(xlaunch-symbolize PRIVATE cpptrace::cpptrace)
