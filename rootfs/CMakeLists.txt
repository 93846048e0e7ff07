add_subdirectory(templates)
