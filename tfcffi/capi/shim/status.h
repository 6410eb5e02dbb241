extern "Python" void tfcffi_visit_payload(const char *key, const char *value, void *payloads);
