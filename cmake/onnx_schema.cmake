# Compiles our schema of the ONNX fields into ${generated}, and adds it to ${sources}.
# Newer protobuf-c ships only a plug-in for protoc.
find_program(PROTOC_C NAMES protoc-c protoc REQUIRED)
set(schema_folder ${PROJECT_SOURCE_DIR}/reference/onnx)
add_custom_command(OUTPUT ${generated}/schema.pb-c.c ${generated}/schema.pb-c.h
                   COMMAND ${PROTOC_C} --proto_path=${schema_folder} --c_out=${generated} schema.proto
                   DEPENDS ${schema_folder}/schema.proto
                   COMMENT "Compiling the ONNX schema")
list(APPEND sources ${generated}/schema.pb-c.c ${generated}/schema.pb-c.h)
